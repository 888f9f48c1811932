"""Ways to sample with several simulations. They know no folder and no option."""
