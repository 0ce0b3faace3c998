"""A model that is made from a spec and its arguments, and saved as those."""

import inspect
import types
from typing import Any, Self

import keras
import tensorflow as tf

from zoo.configs import digest
from zoo.models.trainer import Trainer
from zoo.spec import Spec


class _ReadyToFit(type):
    """Builds and compiles a model once its subclass's `__init__` has run."""

    def __call__(cls, spec: Spec, *args: Any, **kwargs: Any) -> Any:
        model = cls.make_built(spec, *args, **kwargs)
        model.compile()
        return model

    def make_built(cls, spec: Spec, *args: Any, dtype: Any = None, **kwargs: Any) -> Any:
        if not isinstance(spec, Spec):
            raise ValueError(f"A model is made from data.spec, not from {type(spec).__name__}.")
        # Layers take their precision from the global policy, the subclass's own included.
        usual = keras.config.dtype_policy()
        keras.config.set_dtype_policy(dtype or usual)
        try:
            model = super().__call__(spec, *args, **kwargs)
            names = list(inspect.signature(model.__init__).parameters)[1:]
            model._finish(dict(zip(names, args, strict=False)) | kwargs)
        finally:
            keras.config.set_dtype_policy(usual)
        return model


class Configured(Trainer, metaclass=_ReadyToFit):
    """It comes built and compiled, and a subclass needs no `get_config`."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        keras.saving.register_keras_serializable(package=cls.__module__.partition(".")[0])(cls)

    def arguments(self) -> dict[str, Any]:
        """What it was made with, apart from its spec and name."""
        given = {name: value for name, value in vars(self._arguments).items() if name != "name"}
        return given | {"dtype": self.dtype_policy.name}

    def digest(self) -> str:
        """Tells these weights from any others."""
        return digest(weight.numpy() for weight in self.weights)

    def _finish(self, arguments: dict[str, Any]) -> None:
        # Defaults are recorded too, so that a saved model does not change when they do. A user's class may set
        # those of its bases itself, so only its own are.
        ours = type(self).__module__.startswith("zoo.")
        defaults = {
            name: parameter.default
            for base in (reversed(type(self).__mro__) if ours else [type(self)])
            if issubclass(base, Configured)
            for name, parameter in inspect.signature(base.__init__).parameters.items()
            if parameter.default is not parameter.empty
        }
        self._arguments = types.SimpleNamespace(**defaults | arguments)  # which Keras does not wrap for tracking
        blank = tf.nest.map_structure(
            lambda each: tf.zeros([size or 1 for size in each.shape], each.dtype), self.spec.input_signature()
        )
        self(blank)

    def build(self, input_shape: Any = None) -> None:
        """The layers build on the first call, which the constructor makes."""

    def get_build_config(self) -> None:
        return None

    def get_config(self) -> dict[str, Any]:
        # As one string: Keras would otherwise visit each entry of each vocabulary.
        return {**self.arguments(), "name": self.name, "spec": self.spec.to_json()}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        """An uncompiled model, which `load_model` compiles as it was saved."""
        spec, name = (arguments := dict(config)).pop("spec"), arguments.pop("name")
        model = cls.make_built(Spec.from_json(spec), **keras.saving.deserialize_keras_object(arguments))
        model.name = name
        return model
