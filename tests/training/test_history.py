import math

import pandas as pd

import tinygrad_mlp as tm


def test_figures_that_come_and_go_stay_aligned(make_trainer, blobs):
    trainer = make_trainer()
    trainer.fit(*blobs)
    trainer.fit(*blobs, validation_data=blobs)
    history = trainer.fit(*blobs)
    assert [math.isnan(value) for value in history["val_loss"]] == [True, False, True]
    assert pd.DataFrame(history).shape == (3, 2)


def test_the_plot_has_axes_for_each_figure(make_trainer, blobs):
    import matplotlib.pyplot as plt

    trainer = make_trainer(metrics=["accuracy"])
    loss, accuracy = trainer.fit(*blobs, epochs=2, validation_split=0.2).plot()
    assert (loss.get_xlabel(), accuracy.get_ylabel()) == ("epoch", "accuracy")
    assert list(accuracy.lines[1].get_ydata()) == trainer.history["val_accuracy"]
    by_step, _ = trainer.fit(*blobs, validate_every=2).plot()
    assert list(by_step.lines[0].get_xdata()) == [3, 6, 8, 10]
    plt.close("all")


def test_a_name_in_the_plot_stays_text():
    import matplotlib.pyplot as plt

    history = tm.History()
    history.append({r"cost in $ \per $": 1.0}, 1, 1)
    (axes,) = history.plot()
    axes.figure.canvas.draw()
    assert axes.get_ylabel() == r"cost in $ \per $"
    plt.close("all")
