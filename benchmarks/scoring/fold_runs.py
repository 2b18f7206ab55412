"""Train and load the model of each cross-validation fold."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from msgspec import structs

from benchmarks.scoring.folds import BUNDLED_FOLD_NUMBER, Fold
from benchmarks.scoring.peer import YAMNET_RELATIVE_PATH
from benchmarks.scoring.trials import replace_metadata
from edge_asc.datasets.clips import Dataset
from edge_asc.model.scoring import NetworkScorer
from edge_asc.quantization.run import quantize_run
from edge_asc.runs import RunDirectory
from edge_asc.training.plan import TrainingPlan, plan_run
from edge_asc.training.run import train_network
from edge_asc.training.schema import Recipe
from edge_asc.training.sound_events.taxonomy import SoundTaxonomy, read_taxonomy
from edge_asc.training.weights import Weights
from edge_asc.utils.errors import EdgeAscError

INT8_MODEL_NAME = "model.tflite"
FLOAT_MODEL_NAME = "model.onnx"


@dataclass(frozen=True)
class FoldRuns:
    """The training runs of one recipe, one for each fold.

    Attributes:
        directory: The parent of the run directories.
        data_directory: The directory that docs/accuracy.md describes.
        recipe: The recipe to train.
        initial_weights: The weights to start from, or None for random ones.
    """

    directory: Path
    data_directory: Path
    recipe: Recipe
    initial_weights: Weights | None = None

    def get_run_path(self, fold: Fold) -> Path:
        """Return the run directory of a fold."""
        return self.directory / f"fold{fold.number}"

    def train_fold(self, fold: Fold, tut_dataset: Dataset) -> None:
        """Train or resume a fold's network, and quantize it."""
        run_path = self.get_run_path(fold)
        train_network(self.plan_fold(fold, tut_dataset), run_path)
        # An accuracy loss from int8 is a result of this benchmark, not a reason to stop.
        quantize_run(run_path, run_path / INT8_MODEL_NAME, max_loss=100, validate=False)

    def load_model(self, fold: Fold, file_name: str = INT8_MODEL_NAME) -> NetworkScorer:
        """Load a fold's final model, with the recipe's current `[doubt]` settings.

        Raises:
            EdgeAscError: If the model was trained on a recording that the fold holds out.
        """
        run_path = self.get_run_path(fold)
        training_recordings = RunDirectory(run_path).read_split().training_recordings
        leaked = fold.test_recordings.intersection(training_recordings)
        if leaked:
            raise EdgeAscError(
                f"fold {fold.number} trained on the test recording {min(leaked)}", "train it again"
            )
        model = NetworkScorer.load(run_path / file_name)
        return replace_metadata(model, doubt=self.recipe.doubt)

    def load_taxonomy(self, model: NetworkScorer) -> SoundTaxonomy:
        """Return the recipe's taxonomy, with only the sounds of `model` and in its order."""
        taxonomy = read_taxonomy(self.recipe.sounds.taxonomy)
        sounds = {name: taxonomy.sounds[name] for name in model.metadata.sounds}
        return structs.replace(taxonomy, sounds=sounds)

    def plan_fold(self, fold: Fold, tut_dataset: Dataset) -> TrainingPlan:
        """Plan the run that trains on everything that `fold` does not hold out."""
        recipe = self.recipe
        microphones = self._copy_responses(f"microphones{fold.number}", fold.training_microphones)
        augment = structs.replace(recipe.augment, microphone_response_directory=microphones)
        training = structs.replace(recipe.training, validation_fraction=0)
        recipe = replace(recipe, augment=augment, training=training)

        sound_clips = []
        if recipe.sounds.taxonomy:
            sound_clips = fold.training_sounds + fold.training_home + fold.training_extra
            sounds = structs.replace(
                recipe.sounds,
                room_response_directory=self._copy_responses(
                    f"rooms{fold.number}", fold.training_rooms
                ),
                teacher_path=str(self.data_directory / YAMNET_RELATIVE_PATH),
            )
            recipe = replace(recipe, sounds=sounds)

        official_fold_number: int | None = fold.number
        if fold.number == BUNDLED_FOLD_NUMBER:
            official_fold_number = None
            test_scenes = set(fold.test_scenes)
            training_scenes = [clip for clip in tut_dataset.clips if clip not in test_scenes]
            tut_dataset = replace(tut_dataset, clips=training_scenes)
        return plan_run(
            tut_dataset,
            recipe,
            official_fold_number,
            fold.training_external,
            sound_clips=sound_clips,
            initial_weights=self.initial_weights,
        )

    def _copy_responses(self, name: str, paths: Sequence[Path]) -> str:
        """Copy files into a subdirectory, and return its path, or "" if there are no files."""
        target_directory = (self.directory / name).resolve()
        target_directory.mkdir(parents=True, exist_ok=True)
        for path in paths:
            shutil.copyfile(path, target_directory / path.name)
        return str(target_directory) if paths else ""
