"""An answer of a given type. One that does not validate goes back to the model."""

from pydantic import BaseModel, Field

from timeward import Agent


class Triage(BaseModel):
    team: str
    severity: int = Field(ge=1, le=3)


result = Agent(output_type=Triage).run_sync("Triage this: checkout fails for every customer.")
print(repr(result.output))
