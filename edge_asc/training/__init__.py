"""Training a recipe on a dataset, in PyTorch.

`api` has the public functions. `recipe` loads the settings, `plan` splits and checks the data, and
`run` trains the plan into a run directory. `loop` runs the epochs, `step` makes one update, and
`weights` stores the result.
"""
