"""Train the networks of every table: batches, stages, the training loop and checkpoints."""
