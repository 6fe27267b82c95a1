from .overrides import escape_config_value as escape_config_value
from .overrides import validate_config_key as validate_config_key
from .runner import get_bundle_root as get_bundle_root
from .runner import get_device as get_device
from .runner import get_scalar_settings as get_scalar_settings
from .runner import initialize_workflow as initialize_workflow
