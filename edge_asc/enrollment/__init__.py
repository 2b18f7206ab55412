"""Enrollment of custom scenes and sounds, which users know as teaching.

`api.submit_request` is the one entry point through which `teach`, `label` and the MQTT controls
change a model file. The package needs only the runtime dependencies.

    Requests:  requests, api, ipc (to a running listener), clock
    Writing:   updates (live changes), dataset_updates (`teach`), locking
    Listener:  live, buffer (its last day), audio_clock, reloader
    Sources:   recordings and sound_datasets (a dataset), selections (a part of the buffer)
    Storage:   features, records, windows, thinning
    Fitting:   custom_model
    Scenes:    scenes, discriminant, cross_validation
    Sounds:    recording_windows, salience, examples, descriptors, thresholds, sounds,
               sound_scoring, series, sound_teaching and sound_validation (a whole dataset)
    Replies:   scene_reports, sound_reports, sound_replies
"""
