"""gass in place of ptxas, inside other tools. docs/guide/integrations.md is the manual."""
