"""The station model's input features, shared by the live service, `hindcast` and training.

A wind is a complex number here: its modulus is the speed, and its argument the direction that it comes from.
A rotation is then a product, and no feature depends on the orientation of an airport's terrain.
"""
