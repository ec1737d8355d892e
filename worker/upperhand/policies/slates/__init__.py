"""Several arms for one request, and what each of their places is worth."""

from upperhand.policies.slates.bias import placement_of, position_bias
from upperhand.policies.slates.choosing import choose_slates, warm_up_slates

__all__ = ["choose_slates", "placement_of", "position_bias", "warm_up_slates"]
