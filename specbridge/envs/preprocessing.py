"""`make_preprocessing`."""

from specbridge._tf import tf
from specbridge.encoding.encoding import Encoding
from specbridge.encoding.layers import ObservationReader, OnlyInput
from specbridge.envs import sources
from specbridge.envs.wrappers import require_encoding, seen_encoding


def make_preprocessing(
    env: "sources.AnyEnv | Encoding", *, with_action: bool = False
) -> dict[str, tf.keras.layers.Layer]:
    """Makes the layers with which one stock network reads an environment's observations.

    Images are scaled by their bounds and go through convolutions that suit their size. Discrete
    leaves are one-hot, or embedded when large. Padding and action masks are left out.

    Args:
        env: an adapter, fitted or not, or an `Encoding`.
        with_action: for a critic, which is a `ValueNetwork` over `(observation, action)`.

    Returns:
        `preprocessing_layers` and `preprocessing_combiner`, as keyword arguments.

    Raises:
        SpecMismatchError: a discrete leaf has more than 10,000,000 values.

    Example:
        >>> specs = env.network_observation_spec(), env.action_spec()
        >>> network = QNetwork(*specs, **sb.make_preprocessing(env))
    """
    encoding = seen_encoding(env) if sources.is_tf_agents_env(env) else require_encoding(env)
    return {
        "preprocessing_layers": ObservationReader(encoding, with_action),
        "preprocessing_combiner": OnlyInput(),
    }
