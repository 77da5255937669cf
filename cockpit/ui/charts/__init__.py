"""Charts that share one range of steps and one cursor."""
