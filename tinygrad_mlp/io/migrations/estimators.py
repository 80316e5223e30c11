"""Estimators of version 1. Import them only inside an upgrade: scikit-learn loads slowly."""
