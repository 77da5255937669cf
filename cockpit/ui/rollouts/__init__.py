"""The Rollouts pane: what the model wrote."""
