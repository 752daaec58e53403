"""A shrunk config is small, and keeps what makes the model the kind that it is."""

from mtpcheck._internal.worker.engines.vllm.tiny.shrink import shrunk, with_mtp_layers

HYBRID = {
    "auto_map": {"AutoConfig": "configuration.Config"},
    "quantization_config": {"quant_method": "fp8"},
    "image_token_id": 151655,
    "text_config": {
        "vocab_size": 151936,
        "hidden_size": 4096,
        "head_dim": 256,
        "num_attention_heads": 32,
        "num_key_value_heads": 1,
        "num_hidden_layers": 8,
        "num_nextn_predict_layers": 1,
        "layer_types": ["linear", "linear", "linear", "full"] * 2 + ["sliding"],
        "limits": [2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 9.0],
        "rope_parameters": {"partial_rotary_factor": 0.25, "mrope_section": [11, 11, 10]},
    },
}


def test_one_layer_of_each_kind_is_kept_with_the_mtp_layer():
    text = shrunk(HYBRID)["text_config"]
    assert text["num_hidden_layers"] == 2
    assert (text["layer_types"], text["limits"]) == (["linear", "full", "sliding"], [2.0, 5.0])


def test_sizes_only_fall_and_still_fit_each_other():
    small = shrunk(HYBRID)
    text = small["text_config"]
    assert (text["num_attention_heads"], text["num_key_value_heads"]) == (4, 1)
    assert small["image_token_id"] < text["vocab_size"] == 256
    assert 2 * sum(text["rope_parameters"]["mrope_section"]) == text["head_dim"] * 0.25


def test_no_code_and_no_quantisation_is_left():
    assert shrunk(HYBRID).keys().isdisjoint({"auto_map", "quantization_config"})


def test_more_mtp_layers_lengthen_the_lists_that_include_them():
    text = with_mtp_layers(shrunk(HYBRID), 3)["text_config"]
    assert text["layer_types"] == ["linear", "full", "sliding", "sliding", "sliding"]
    assert (text["num_nextn_predict_layers"], len(text["limits"])) == (3, 2)
