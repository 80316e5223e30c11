"""Learn to spell out numbers, one character at a time, and then write new ones.

The text is English numerals, such as "four hundred and sixty-two". An embedding turns each of the
last few characters into a vector, and an MLP predicts the next character from those vectors.
"""

import argparse

import numpy as np

import tinygrad_mlp as tm
from tinygrad_mlp import nn, optim

WORDS = """one two three four five six seven eight nine
ten eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen nineteen
twenty thirty forty fifty sixty seventy eighty ninety"""
ONES, TEENS, TENS = (line.split() for line in WORDS.splitlines())
UNDER_100 = ONES + TEENS + TENS + [f"{tens}-{ones}" for tens in TENS for ones in ONES]
NUMERALS = [f"{hundreds} hundred and {rest}" for hundreds in ONES for rest in UNDER_100]

# Code 0 is the full stop, which ends a numeral and pads the context before its start.
ALPHABET = [".", *sorted(set("".join(NUMERALS)))]
CONTEXT, WIDTH, BATCH_SIZE = 12, 8, 128


def windows(numerals: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """The codes of the characters before each one, (n, CONTEXT), and its own code, (n,)."""
    text = "".join("." * CONTEXT + numeral + "." for numeral in numerals)
    codes = np.array([ALPHABET.index(character) for character in text])
    rows = np.lib.stride_tricks.sliding_window_view(codes, CONTEXT + 1)
    is_padding = (rows[:, -2:] == 0).all(axis=1)
    return rows[~is_padding, :-1], rows[~is_padding, -1]


def write(model: nn.Module, count: int) -> list[str]:
    """Draw `count` numerals side by side, feeding each character back in."""

    @tm.jit
    @tm.no_grad()
    def extend(context: tm.Tensor) -> tm.Tensor:
        drawn = tm.multinomial(model(context).softmax(), 1)
        return tm.concatenate([context[:, 1:], drawn], axis=1)

    context, texts = tm.zeros(count, CONTEXT, dtype=np.int64), [""] * count
    for _ in range(max(map(len, NUMERALS)) + 1):
        context = extend(context)
        codes = context[:, -1].tolist()
        texts = [text + ALPHABET[code] for text, code in zip(texts, codes, strict=True)]
    return [text.partition(".")[0] for text in texts]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    tm.manual_seed(options.seed)
    shuffled = [NUMERALS[i] for i in tm.randperm(len(NUMERALS)).tolist()]
    seen, unseen = shuffled[:600], shuffled[600:]

    model = nn.Sequential(
        nn.Embedding(len(ALPHABET), WIDTH),
        nn.Flatten(),
        nn.MLP([CONTEXT * WIDTH, 64, len(ALPHABET)], activation="gelu"),
    )
    optimizer = optim.AdamW(model.parameters())
    schedule = optim.OneCycleLR(optimizer, max_lr=0.01, total_steps=options.steps)
    trainer = tm.Trainer(model, "cross_entropy", optimizer, schedule=schedule)
    trainer.fit(*windows(seen), max_steps=options.steps, batch_size=BATCH_SIZE, verbose=False)

    # A perfect model is unsure only of which numeral it is reading.
    X, y = windows(unseen)
    ideal = np.log(len(NUMERALS)) * len(unseen) / len(y)
    print(f"loss on unseen numerals {trainer.evaluate(X, y)['loss']:.3f}, ideal {ideal:.3f}")

    written = write(model, 1000)
    print(*written[:5], sep="\n")
    right, new = np.isin(written, NUMERALS).mean(), np.isin(written, unseen).mean()
    print(f"of 1,000 written, {right:.1%} are numerals, and {new:.1%} are ones that it never saw")


if __name__ == "__main__":
    main()
