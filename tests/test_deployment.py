import pytest
import yaml
from google.protobuf import text_format
from tensorflow_serving.config import model_server_config_pb2

from zoo.serving import write_configs


@pytest.fixture
def base(tmp_path):
    for number in (6, 7, 8):
        (folder := tmp_path / 'a "$HOME": b' / "ranker" / str(number)).mkdir(parents=True)
    return folder.parent


def served(out):
    config = text_format.Parse((out / "models.config").read_text(), model_server_config_pb2.ModelServerConfig())
    (model,) = config.model_config_list.config
    assert (model.name, model.base_path, model.model_platform) == ("ranker", "/models/ranker", "tensorflow")
    return list(model.model_version_policy.specific.versions), dict(model.version_labels)


def test_both_images_get_the_configs_and_publish_on_loopback_alone(base, tmp_path):
    write_configs(base, tmp_path)
    services = yaml.safe_load((tmp_path / "compose.yaml").read_text())["services"]
    assert [service["image"].endswith("-gpu") for service in services.values()] == [False, True]
    for service in services.values():
        assert service["ports"] == ["127.0.0.1:8500:8500", "127.0.0.1:8501:8501"]
        mounts = {each["target"]: each["source"] for each in service["volumes"] if each["read_only"]}
        assert mounts == {"/models/ranker": str(base).replace("$", "$$"), "/configs": "."}
        flags = dict(flag.split("=") for flag in service["command"])
        assert flags["--enable_batching"] == flags["--allow_version_labels_for_unavailable_models"] == "true"
        files = [value.removeprefix("/configs/") for flag, value in flags.items() if flag.endswith("_file")]
        assert sorted(files) == sorted(file.name for file in tmp_path.glob("*.config"))
    # A client sends up to 32 requests in a call, and the server refuses a call that no batch can hold.
    batching = (tmp_path / "batching.config").read_text().splitlines()
    assert {"max_batch_size { value: 32 }", "pad_variable_length_inputs: true"} <= set(batching)
    assert served(tmp_path) == ([8], {"stable": 8})


def test_a_canary_is_promoted_and_rolled_back_without_a_label_on_an_unloaded_version(base, tmp_path):
    write_configs(base, tmp_path, stable=6)
    (tmp_path / "compose.yaml").write_text("# mine")
    with pytest.raises(ValueError, match="First load it with --canary 7"):
        write_configs(base, tmp_path, stable=7)
    steps = [
        ({"canary": 7}, ([6, 7], {"stable": 6, "canary": 7})),
        ({"stable": 7}, ([6, 7], {"stable": 7})),
        ({"canary": 8}, ([6, 7, 8], {"stable": 7, "canary": 8})),
        ({"stable": 6}, ([6], {"stable": 6})),
    ]
    for change, expected in steps:
        assert write_configs(base, tmp_path, **change) == expected[1]
        assert served(tmp_path) == expected
    assert (tmp_path / "compose.yaml").read_text() == "# mine"


@pytest.mark.parametrize(
    ("options", "message"), [({"stable": 9}, r"\[6, 7, 8\]"), ({"name": 'a" }'}, "must be letters")]
)
def test_bad_input_writes_nothing(base, tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        write_configs(base, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_another_config_is_left_alone(base, tmp_path):
    (tmp_path / "models.config").write_text(text := 'model_config_list { config { name: "a" } config { name: "b" } }')
    with pytest.raises(ValueError, match="left alone"):
        write_configs(base, tmp_path)
    assert (tmp_path / "models.config").read_text() == text
