"""The kernels of TFLite Micro, from its source at 90b983c2b and from running tflite-micro 0.dev20261023."""

from __future__ import annotations

from typing import Final

_BY_TYPES = {
    "float32": "CEIL COS EXP FLOOR FLOOR_DIV FLOOR_MOD L2_POOL_2D LOG NEG ROUND SIN SQRT SQUARE",
    "bool": "LOGICAL_AND LOGICAL_NOT LOGICAL_OR REDUCE_ALL",
    "float32 int8": """ADD_N ARG_MAX ARG_MIN BATCH_TO_SPACE_ND CUMSUM DEPTH_TO_SPACE ELU GATHER GATHER_ND HARD_SWISH
        L2_NORMALIZATION LOG_SOFTMAX MIRROR_PAD REDUCE_MAX REDUCE_MIN RESIZE_BILINEAR SPACE_TO_BATCH_ND SPACE_TO_DEPTH
        SVDF""",
    "float32 int8 int16": """ABS AVERAGE_POOL_2D BATCH_MATMUL CONV_2D DEPTHWISE_CONV_2D EXPAND_DIMS FULLY_CONNECTED
        LEAKY_RELU LOGISTIC MAX_POOL_2D MEAN PRELU RELU RELU6 RESIZE_NEAREST_NEIGHBOR RSQRT SELECT_V2 SOFTMAX SUM TANH
        TRANSPOSE TRANSPOSE_CONV UNIDIRECTIONAL_SEQUENCE_LSTM""",
    "float32 int8 int32": "DIV",
    "float32 int8 int16 int32": "ADD MUL PAD PADV2 SPLIT SPLIT_V SQUARED_DIFFERENCE SUB UNPACK",
    "float32 int8 int16 int32 bool": "SLICE STRIDED_SLICE",
    "float32 int8 int16 int32 uint32 bool": "CAST",
    "float32 int8 int16 int32 int64": "DYNAMIC_UPDATE_SLICE GREATER MAXIMUM MINIMUM PACK",
    "float32 int8 int16 int32 int64 bool": "CONCATENATION",
    "float32 int8 int32 int64": "GREATER_EQUAL LESS LESS_EQUAL ZEROS_LIKE",
    "float32 int8 int32 int64 bool": "EQUAL NOT_EQUAL",
    "int8 int16 uint8": "DEQUANTIZE",
    "": """ASSIGN_VARIABLE BROADCAST_ARGS BROADCAST_TO CALL_ONCE EMBEDDING_LOOKUP FILL IF QUANTIZE READ_VARIABLE RESHAPE
        REVERSE_V2 SHAPE SQUEEZE VAR_HANDLE WHILE
        CIRCULAR_BUFFER TFLM_DECODE TFLite_Detection_PostProcess ethos-u
        SignalDelay SignalEnergy SignalFftAutoScale SignalFilterBank SignalFilterBankLog
        SignalFilterBankSpectralSubtraction SignalFilterBankSquareRoot SignalFramer SignalIrfft SignalOverlapAdd
        SignalPCAN SignalRfft SignalStacker SignalWindow""",
}

INPUT_TYPES: Final = {name: tuple(types.split()) for types, names in _BY_TYPES.items() for name in names.split()}
"""Every operator, with the types of data that it takes. None are listed where that is not what limits it."""

OUTPUT_TYPES: Final = {
    "ARG_MAX": ("int32",),
    "ARG_MIN": ("int32",),
    "CAST": ("float32", "int8", "int16", "int32", "uint32", "bool"),
    "SHAPE": ("int32",),
}

REQUANTISATIONS: Final = {
    "float32": ("int8", "int16"),
    "int8": ("int8", "uint8", "int16", "int32"),
    "uint8": ("int8",),
    "int16": ("int8", "int16", "int32"),
    "int32": ("int8", "int16"),
}
"""What QUANTIZE makes of each type."""

MOST_AXES: Final = {
    "BATCH_MATMUL": 5,
    "BATCH_TO_SPACE_ND": 4,
    "BROADCAST_TO": 5,
    "CONCATENATION": 6,
    "L2_NORMALIZATION": 4,
    "PAD": 5,
    "PADV2": 5,
    "SLICE": 5,
    "SPACE_TO_BATCH_ND": 4,
    "STRIDED_SLICE": 4,
    "TRANSPOSE": 5,
}

MOST_JOINED: Final = 10
"""The most inputs of a concatenation."""
