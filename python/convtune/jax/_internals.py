"""The names that convtune needs and that JAX does not promise to keep."""

import importlib

_NEEDED = {
    "jax._src.interpreters.mlir": ["lower_with_sharding_in_types"],
    "jax.core": ["ShapedArray"],
    "jax.experimental.custom_partitioning": ["custom_partitioning.def_partition"],
    "jax.experimental.xla_metadata": ["set_xla_metadata"],
    "jax.extend.core": ["Primitive"],
    "jax.extend.mlir.dialects.stablehlo": ["convert", "reshape", "reverse", "transpose"],
    "jax.extend.mlir.ir": ["DenseI64ArrayAttr", "RankedTensorType"],
    "jax.interpreters.mlir": [
        "LoweringParameters.for_export",
        "LoweringRuleContext.avals_in",
        "LoweringRuleContext.avals_out",
        "LoweringRuleContext.jaxpr_eqn_ctx",
        "LoweringRuleContext.module_context",
        "LoweringRuleContext.replace",
        "ModuleContext.axis_context",
        "ModuleContext.lowering_parameters",
        "ModuleContext.platforms",
        "ModuleContext.replace",
        "SPMDAxisContext.manual_axes",
        "SPMDAxisContext.mesh",
        "ShardingContext.abstract_mesh",
        "ShardingContext.device_assignment",
        "ShardingContext.num_devices",
        "_lowerings",
        "_platform_specific_lowerings",
        "dtype_to_ir_type",
        "lower_fun",
        "register_lowering",
    ],
    "jax.sharding": ["AbstractMesh"],
}


def _exists(module: str, name: str) -> bool:
    outer, _, member = name.partition(".")
    try:
        found = getattr(importlib.import_module(module), outer)
    except (ImportError, AttributeError):
        return False
    fields = getattr(found, "__dataclass_fields__", ())
    return not member or member in fields or hasattr(found, member)


def missing_names() -> list[str]:
    needed = ((module, name) for module, names in _NEEDED.items() for name in names)
    return [f"{module}.{name}" for module, name in needed if not _exists(module, name)]
