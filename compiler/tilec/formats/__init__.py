"""File formats for arrays and weights, and the packing of weights for products."""
