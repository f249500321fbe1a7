"""A small network with a layer of each common kind."""

from support.native import model_of


def classifier(shape="1,48,48,3", tail=""):
    """At the usual shape, most layers are worth sharing between threads."""
    return model_of(f"""
        x = input : i8[{shape}] q(0.02, -5)
        stem_w = const random(seed=1) : i8[32,3,3,3] q(0.004, 0)
        stem_b = const random(seed=2) : i32[32]
        window_w = const random(seed=3) : i8[1,3,3,32] q(0.004, 0)
        point_w = const random(seed=4) : i8[32,1,1,32] q(0.002, 0)
        up_w = const random(seed=5) : i8[16,2,2,64] q(0.002, 0)
        class_w = const random(seed=6) : i8[10,16] q(0.02, 0)
        border = pad x widths=((0,0),(1,1),(1,1),(0,0)) fill=-5
        stem = conv border stem_w stem_b strides=(2,2) activation=relu6 : q(0.03, -128)
        window = conv stem window_w groups=32 weight_layout=IKO padding=same_upper : q(0.04, 3)
        point = conv window point_w : q(0.04, -7)
        sum = add point stem : q(0.05, -20)
        gate = mean sum axes=(1,2) keep_dims=true : q(0.02, 0)
        gated = mul sum gate : q(0.05, -20)
        pooled = max_pool sum window=(3,3) padding=same_upper
        both = concat gated pooled axis=3
        up = conv_transpose both up_w strides=(2,2) : q(0.06, 0)
        map = resize up mode=linear scales=(2.0,2.0) coordinates=half_pixel
        mean = mean up axes=(1,2) : q(0.03, 0)
        logits = fully_connected mean class_w : q(0.1, 0)
        scores = softmax logits axis=1 {tail or ": q(0.00390625, -128)"}
        return scores, map
    """)


WITH_FALLBACK = "log=true : q(0.05, 100)"
