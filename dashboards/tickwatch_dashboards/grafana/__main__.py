"""Write the files of grafana/."""

import argparse
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tickwatch_dashboards.grafana", description=__doc__)
    parser.add_argument("folder", nargs="?", default="grafana", type=Path, help="where to write (default: grafana)")
    folder = parser.parse_args().folder
    try:
        from tickwatch_dashboards.grafana.files import generate
    except ModuleNotFoundError as error:
        parser.exit(1, f"{error}. In Tickwatch's source folder, run: pip install --group dev\n")
    try:
        for name, text in generate().items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text, encoding="utf-8")
            print(folder / name)
    except OSError as error:
        parser.exit(1, f"The files cannot be written: {error}\n")


if __name__ == "__main__":
    main()
