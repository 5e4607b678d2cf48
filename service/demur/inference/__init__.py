"""From a bundle to answers: `open_model`, and one `Task` for each kind of model."""
