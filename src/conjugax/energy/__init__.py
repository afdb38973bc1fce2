"""A model as an energy: blocks of variables, and factors that are affine in each block's statistics."""
