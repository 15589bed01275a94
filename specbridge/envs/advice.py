"""Whether an agent fits an environment as it is, and how to adapt it. It needs no TensorFlow."""

from typing import Any, NamedTuple

from specbridge._core.codec import Codec
from specbridge._core.errors import SpecMismatchError, UnsupportedSpaceError
from specbridge._core.leaf import Leaf
from specbridge._core.nests import Nest, is_dict
from specbridge._core.parts import paddings
from specbridge.convert.spaces import spec_leaves
from specbridge.encoding.agents import Family
from specbridge.encoding.encoding import Encoding
from specbridge.encoding.images import is_image
from specbridge.encoding.making import fit_encoding, read_spaces
from specbridge.envs import sources
from specbridge.envs.inspection import has_method, stack_size

# The names that the command line takes, and their classes in `tf_agents`.
AGENTS = {
    "dqn": ("DqnAgent", Family.Q_LEARNING),
    "c51": ("CategoricalDqnAgent", Family.Q_LEARNING),
    "ppo": ("PPOAgent", Family.POLICY_GRADIENT),
    "reinforce": ("ReinforceAgent", Family.POLICY_GRADIENT),
    "sac": ("SacAgent", Family.ACTOR_CRITIC),
    "cql": ("CqlSacAgent", Family.ACTOR_CRITIC),
    "td3": ("Td3Agent", Family.ACTOR_CRITIC),
    "ddpg": ("DdpgAgent", Family.ACTOR_CRITIC),
    "bc": ("BehavioralCloningAgent", Family.CLONING),
    "linucb": ("LinearUCBAgent", Family.BANDIT),
}
_SOME_ITEMS = 100


class Advice(NamedTuple):
    can_fit: bool
    fits_as_it_is: bool
    reason: str
    line: str | None


def advise(env: Any, agent: str, expression: str) -> Advice:
    """`expression` is the code that gives `env`."""
    name, family = AGENTS[agent]
    try:
        if sources.is_tf_agents_env(env):
            parts = spec_leaves(env.observation_spec()), spec_leaves(env.action_spec())
        else:
            parts = read_spaces(*sources.single_spaces(env), _SOME_ITEMS)
        options = _options(env, *parts)
        fitted = fit_encoding(
            *parts, family, options.get("action_mask"), "keep_images" in options, stack_size(env)
        )
    except (SpecMismatchError, UnsupportedSpaceError) as error:
        return Advice(False, False, f"{name} cannot be used here. {error}", None)
    plain = fit_encoding(*parts, None, None, False)
    fits = family is not Family.BANDIT and not options and _same_specs(plain, fitted)
    arguments = [
        expression,
        *[f"for_agent={name}"] * (not fits),
        *(f"{k}={v!r}" for k, v in options.items()),
    ]
    reason = (
        f"{name} fits as it is."
        if fits
        else f"{name} does not fit as it is. Adapted, it gets this {fitted}"
    )
    if any(is_image(leaf) for leaf in fitted.shown.leaves):
        reason += (
            "\nBuild its networks with **specbridge.make_preprocessing(env), which scales images."
        )
    return Advice(True, fits, reason, f"env = specbridge.to_tf_env({', '.join(arguments)})")


def _options(env: Any, observations: Nest, actions: Nest) -> dict[str, Any]:
    options: dict[str, Any] = {}
    leaves = Codec(observations).leaves
    if len(leaves) > 1 and any(map(is_image, leaves)):
        options["keep_images"] = True
    if any(path[-1] != "characters" for path, _ in paddings((observations, actions))):
        options["max_items"] = _SOME_ITEMS
    result = None if sources.is_tf_agents_env(env) else env.reset()
    info = result[-1] if isinstance(result, tuple) and result else None
    if any(is_dict(holder) and "action_mask" in holder for holder in (observations, info)):
        options["action_mask"] = "action_mask"
    elif has_method(env, "action_masks"):
        options["action_mask"] = "action_masks"
    return options


def _same_specs(plain: Encoding, fitted: Encoding) -> bool:
    own, wanted = plain.shown.nest, fitted.shown.nest
    is_readable = isinstance(own, Leaf) and own.shape == wanted.shape and own.dtype == wanted.dtype
    return is_readable and plain.shown_actions == fitted.shown_actions
