"""The networks that edge-asc's releases have bundled, and their terms of use."""

BUNDLED_TERMS = (
    "For research and non-commercial use only, with credit to TUT Acoustic Scenes 2016 (Mesaros, "
    "Heittola and Virtanen) and the other data in edge-asc's docs/model-card.md."
)

# The CRC-32 of each bundled graph, oldest first. The last is that of the current one.
BUNDLED_GRAPH_CHECKSUMS = (
    0x004C525E,
    0xE6014DFB,
    0x01344128,
    0x4F1A01E5,
    0xABA2E8DB,
    0xC2B15521,
    0x294DBE20,
    0xAB9A4ECE,
)
