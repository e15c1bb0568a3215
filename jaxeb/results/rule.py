"""An estimator that has no prior."""

from jaxeb.core.pytree import Array
from jaxeb.data.base import Data
from jaxeb.results.table import Result


class Rule(Result):
    """A map from observations to estimates, learnt from `data`. It has no posterior."""

    def predict(self, new_data: Data) -> Array:
        """The same map, applied to other units."""
        raise NotImplementedError

    def summaries(self, new_data: Data | None = None) -> dict[str, Array]:
        return {"shrunk_estimate": self.estimate if new_data is None else self.predict(new_data)}
