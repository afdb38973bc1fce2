"""Videos, and the crops that are cut from them."""
