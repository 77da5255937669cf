"""Finding what is wrong with a job before it starts, from its settings to a trial of its model."""
