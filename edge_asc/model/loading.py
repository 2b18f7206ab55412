"""Building the scorer for one or more model files."""

from collections.abc import Sequence
from pathlib import Path

from edge_asc.model.container import BUNDLED_MODEL, ModelFile, read_model
from edge_asc.model.ensemble import Ensemble, Vote
from edge_asc.model.scoring import NetworkScorer, Scorer


def build_scorer(model_file: ModelFile, threads: int = 1) -> Scorer:
    """Build the scorer of a model's network, wrapped in its custom scenes and sounds.

    Args:
        model_file: The model.
        threads: The number of threads for one inference.
    """
    # The wrappers are imported on demand, so that a model without them starts sooner.
    scorer: Scorer = NetworkScorer(model_file, threads)
    for record in model_file.metadata.custom_scenes:
        from edge_asc.model.custom_scenes import CustomSceneScorer

        scorer = CustomSceneScorer(scorer, record)
    if model_file.metadata.has_sound_classifiers:
        from edge_asc.model.custom_sounds import CustomSoundScorer

        scorer = CustomSoundScorer(scorer, model_file.metadata)
    return scorer


def load_scorer(paths: Sequence[Path], vote: Vote = "mean", threads: int = 1) -> Scorer:
    """Load model files as one scorer.

    Args:
        paths: The files. An empty sequence selects the bundled model, and several files make
            an ensemble.
        vote: How an ensemble combines its members' predictions.
        threads: The number of threads for one inference.

    Raises:
        EdgeAscError: If a file cannot be read, or the models cannot form an ensemble.
    """
    members = [build_scorer(read_model(path), threads) for path in paths or [BUNDLED_MODEL]]
    return Ensemble(members, vote, paths) if len(members) > 1 else members[0]
