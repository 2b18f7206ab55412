"""The entry point through which every user interface changes a model file."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from edge_asc.enrollment.ipc import NoListenerError, send_request
from edge_asc.enrollment.requests import DatasetRequest, EnrollmentRequest

if TYPE_CHECKING:
    from edge_asc.enrollment.live import LiveEnroller


def submit_request(
    model_path: Path,
    request: DatasetRequest | EnrollmentRequest,
    enroller: "LiveEnroller | None" = None,
) -> str:
    """Apply a request to a model file, and describe the result.

    A `DatasetRequest` runs in this process. An `EnrollmentRequest` goes to the listener that
    learns in `model_path`, which holds the audio features and must reload the model. Undo and
    forget need no audio, so they run in this process if there is no such listener.

    Args:
        model_path: The model file to write.
        request: The change to make.
        enroller: The enroller of `model_path`, if the caller runs inside its listener.

    Returns:
        The report or reply for the user.

    Raises:
        EdgeAscError: If the request is rejected. The model file is then unchanged.
    """
    # The imports are lazy because sending a request to a listener needs no NumPy.
    if isinstance(request, DatasetRequest):
        from edge_asc.enrollment.dataset_updates import apply_dataset_request

        return apply_dataset_request(model_path, request)
    if enroller:
        return enroller.handle_request(request)
    try:
        return send_request(model_path, request)
    except NoListenerError:
        if request.needs_audio:
            raise
    from edge_asc.enrollment.updates import remove_enrollments, update_model_file

    return update_model_file(model_path, partial(remove_enrollments, request=request))
