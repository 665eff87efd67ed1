"""Having the examiner strengthen a stored tool's tests, as a run of its own."""

from habilis.api.runtime import Runtime, result_of
from habilis.errors import ModelError, UsageError
from habilis.library.mutation import Strengthened, strengthening_call


async def strengthen(runtime: Runtime, name: str) -> Strengthened:
    """Uses the models that the settings name. Raises UsageError if there are none."""
    result = await result_of(runtime.call(*strengthening_call(name), by_person=True))
    return Strengthened.of(result.calls[0])


async def strengthen_if_possible(runtime: Runtime, name: str) -> Strengthened:
    """Do nothing unless a model is set, and return a model's failure in place of raising it."""
    if not runtime.settings.model:
        return Strengthened(name)
    try:
        return await strengthen(runtime, name)
    except (ModelError, UsageError) as error:
        return Strengthened(name, error=str(error))
