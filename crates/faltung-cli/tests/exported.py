"""`exported.py FILE TABLE` checks `faltung classify --csv` against ONNX Runtime.

It prepares the pictures with timm, from nothing but the metadata of the exported file.
"""

import csv
import json
import os
import sys

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnx
import onnxruntime
import timm
import torch
from PIL import Image

onnx.checker.check_model(sys.argv[1], full_check=True)
session = onnxruntime.InferenceSession(sys.argv[1])
metadata = session.get_modelmeta().custom_metadata_map
prepare = timm.data.create_transform(**json.loads(metadata["preprocessing"]))
with open(sys.argv[2], encoding="utf-8", newline="") as file:
    rows = list(csv.DictReader(file))
pictures = torch.stack([prepare(Image.open(row["path"]).convert("RGB")) for row in rows])
(logits,) = session.run(["logits"], {"pictures": pictures.numpy()})
labels = [json.loads(metadata["labels"])[index] for index in logits.argmax(1)]
assert len(set(labels)) == 3 and labels == [row["label"] for row in rows], labels
