"""Network architectures.

Each network maps (batch, input channels, frames, bands) features to a tuple of scene logits, an
embedding and, if it detects sounds, sound logits. Each has a config class, which is the schema of
a recipe's `[network]` table, and whose `build(shape)` returns the module. Every module calls its
final scene layer `classifier`.

The attribute names of submodules and parameters are the keys of stored weights, so they cannot
change.
"""
