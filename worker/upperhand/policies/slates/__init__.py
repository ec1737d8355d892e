"""Several arms for one request, and what each of their places is worth."""

from upperhand.policies.slates.bias import position_bias, reach
from upperhand.policies.slates.choosing import choose_slates, warm_up_slates

__all__ = ["choose_slates", "position_bias", "reach", "warm_up_slates"]
