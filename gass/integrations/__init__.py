"""gass in place of ptxas, inside other tools. docs/integrations.md is the manual."""
