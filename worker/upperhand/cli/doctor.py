import typer

from upperhand.cli.shared import ConfigOption, JsonOption, out, print_json, printable

_STYLES = {"ok": "green", "warning": "yellow", "problem": "bold red"}


def doctor(config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Check Kafka, Redis, the topics and the input mapping. Exits with 1 if there is a problem."""
    import asyncio
    from dataclasses import asdict

    from upperhand.config import load_config
    from upperhand.doctor import Finding, examine

    settings = load_config(config)
    findings: list[Finding] = []

    async def collect() -> None:
        async for finding in examine(settings):
            findings.append(finding)
            if not as_json:
                out.print(f"{finding.level:8}", style=_STYLES[finding.level], end="")
                out.print(printable(f"{finding.subject}: {finding.text}"), soft_wrap=True)
                if finding.remedy:
                    out.print(f"{'':8}to mend: {printable(finding.remedy)}", soft_wrap=True)

    asyncio.run(collect())
    levels = [finding.level for finding in findings]
    if as_json:
        print_json({"ok": "problem" not in levels, "findings": list(map(asdict, findings))})
    else:
        out.print(f"\nProblems: {levels.count('problem')}. Warnings: {levels.count('warning')}.")
    raise typer.Exit(int("problem" in levels))
