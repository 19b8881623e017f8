"""The experiments of "Temporally Correlated Deep Learning-Based Horizontal Wind-Speed Prediction"."""
