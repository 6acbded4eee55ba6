"""From labelled audio to a model file."""

import os

# Otherwise wandb sends crash reports, and the model hub's client usage data, even from an offline run.
os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
