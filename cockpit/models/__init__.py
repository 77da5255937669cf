"""Loading a model, prompting it and sampling from it, the same way in training and in chat."""
