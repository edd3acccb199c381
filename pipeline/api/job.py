"""What the restoration of a cube and that of images have in common."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pipeline.api.arguments import expect
from pipeline.api.models import Models, RunModels
from pipeline.config import Config
from pipeline.config.loading import with_overrides
from pipeline.config.section import flatten
from pipeline.errors import WigglesError
from pipeline.instrument.planning import plan_telescope
from pipeline.instrument.telescope import Telescope
from pipeline.learning.model_file import ModelFile
from pipeline.learning.trained import Estimates, Trained

SURVEY_TABLES = ("cosmology", "telescope", "foreground", "noise")


@dataclass(frozen=True, eq=False)
class Job:
    models: Models
    config: Config | None
    overrides: Mapping[str, Any]
    """These two describe the survey, if it is not the model's own."""
    force: bool

    @cached_property
    def changes(self) -> dict[str, Any]:
        """The overrides, under dotted keys in lower case."""
        expect(self.overrides, Mapping, "overrides", "a dict")
        return {key.lower(): value for key, value in flatten(self.overrides)}

    @cached_property
    def survey(self) -> Config:
        """The model's settings, with the redshift and the telescope of the data."""
        own = self.models.config
        if self.config is None and not self.changes:
            return own
        if not own.telescope.is_mosaic:
            raise WigglesError(
                "a model for the ideal telescope knows only its own survey, so it takes no other "
                "settings: train for them, or use the model default"
            )
        for key in self.changes:
            if key.partition(".")[0] not in SURVEY_TABLES and key != "box.redshift":
                raise WigglesError(
                    f"{key} does not describe a survey, as box.redshift and the tables "
                    f"{', '.join(SURVEY_TABLES)} do"
                )
        given = self.config or own
        tables = {name: getattr(given, name) for name in SURVEY_TABLES}
        plain = Config(box=own.box, **tables).at_redshift(given.box.redshift)
        survey = with_overrides(plain, self.changes)
        if survey.noise.recipe != "physical":
            raise WigglesError('the model knows only noise.recipe = "physical"')
        return survey

    def states(self, key: str) -> bool:
        """Whether a setting is the data's own. Those in a model's file are only its defaults."""
        is_whole = self.config is not None or isinstance(self.models, RunModels)
        return is_whole or key in self.changes

    def telescope(self, model: Trained, survey: Config) -> Telescope:
        if all(
            getattr(survey, name) == getattr(model.config, name) for name in ("box", *SURVEY_TABLES)
        ):
            return model.checkpoint.telescope
        names_dishes = self.states("noise.array") or self.states("noise.dish_table")
        if isinstance(self.models, ModelFile) and self.models.had_dish_table and not names_dishes:
            raise WigglesError(
                "the model's file does not hold its table of dishes, which another survey needs: "
                "give noise.dish_table or noise.array too"
            )
        return plan_telescope(survey)

    def doubt(self, what: str, cause: str | None) -> str:
        """The sentence that marks a result, if there is a `cause` and `force` lets it pass."""
        if not cause:
            return ""
        doubt = f"errors of {what} would not hold: {cause}."
        if not self.force:
            raise WigglesError(f"the {doubt} To restore it anyway, give --force or force=True")
        return f"The {doubt}"


def as_attributes(estimates: Estimates) -> dict[str, float]:
    return {
        f"{name}{ending}": estimate[key]
        for name, estimate in estimates.items()
        for key, ending in (("value", ""), ("error", "_error"))
    }
