"""For the site: say where the keywords are described, in each entry that takes `**roles`."""

import griffe

ROLES = (
    "The keywords in `**roles`, such as `outcome`, `prob`, `mean`, `sd`, `lower`, `upper` and "
    "`time`, are listed in [Input columns](columns.md)."
)


class LinkRoles(griffe.Extension):
    def on_function_instance(self, *, func: griffe.Function, **_: object) -> None:
        if func.docstring and "roles" in func.parameters:
            summary, _blank, rest = func.docstring.value.partition("\n\n")
            func.docstring.value = f"{summary}\n\n{ROLES}\n\n{rest}"
