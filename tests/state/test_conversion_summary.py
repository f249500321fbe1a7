import numpy as np
from support import oracles
from support.shared import model_path

import snugnet
from snugnet.formats import to_bytes


def test_the_summary_gives_the_first_state_of_an_onnx_file():
    model = snugnet.load(model_path("field/esphome_vad_v2_int8.tflite"))
    result, session = snugnet.convert(model, format="onnx"), snugnet.Session(model)
    frame, *states = snugnet.Session(result.model).inputs
    starts = [end.starts_at for end in result.report.ends if end.role == "input"]
    x = np.random.default_rng(0).integers(-128, 128, frame.shape).astype(frame.dtype)

    first = [np.full(info.shape, start, info.dtype) for info, start in zip(states, starts[1:], strict=True)]
    got = oracles.onnxruntime(to_bytes(result.model))([x, *first])[0]

    assert starts[0] is None and "a state: start it at -128" in str(result.report)
    assert np.abs(got.astype(int) - session.run([x])[0]).max() <= 1
