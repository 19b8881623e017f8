"""The Keras networks, each with its loss and its fit."""
