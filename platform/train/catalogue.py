"""The models that a study can name."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Model:
    title: str
    encoder: str | None  # None: the model reads count features
    head: Literal["lr", "gbm"] | None  # None: the encoder is trained end to end
    oracle_of: str | None = None  # an oracle refits that model inside each OOD year


MODELS = {
    "count_lr": Model("Count-LR", None, "lr"),
    "clmbr_gru_lr": Model("CLMBR-GRU + LR", "gru", "lr"),
    "clmbr_transformer_lr": Model("CLMBR-transformer + LR", "transformer", "lr"),
    "ete_gru": Model("End-to-end GRU", "gru", None),
    "ete_transformer": Model("End-to-end transformer", "transformer", None),
    "count_lr_oracle": Model("Count-LR oracle", None, "lr", oracle_of="count_lr"),
    "count_gbm": Model("Count-GBM", None, "gbm"),
    "count_gbm_oracle": Model("Count-GBM oracle", None, "gbm", oracle_of="count_gbm"),
    "clmbr_gru_gbm": Model("CLMBR-GRU + GBM", "gru", "gbm"),
    "clmbr_transformer_gbm": Model("CLMBR-transformer + GBM", "transformer", "gbm"),
}
