"""The worst-of autocallable note, and its two estimators."""
