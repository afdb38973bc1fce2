"""The terms of an energy. Each is affine in the statistics of every block that it touches."""
