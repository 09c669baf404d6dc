"""`fluidmodel NAME key=value ...`. Nothing heavy is imported until a command runs."""

import signal
import sys

COMMANDS = {
    "train": "learn a surface model from video=, or from the built-in sea",
    "simulate": "write new video from model=",
    "track": "follow new video= with model=",
    "forecast": "predict what follows video= with model=",
    "compare": "test the randomized SVD, and set PCA beside the diffusion map, on video=",
    "train_prior": "learn a field of experts from the images, video or flow fields in data=",
    "denoise": "remove the noise from input=, an image, a folder or a video",
    "inpaint": "fill what mask= covers in input=",
    "flow": "the optical flow of input=, a video or a folder, or from input= to second=",
    "measure": "the period, direction, current, depth and shape of the sea in video=",
    "train_recognizer": "learn the conditions in data=, which has a folder of clips for each label",
    "monitor": "log the sea in folder= as a camera fills it, or in one long video=, and raise alarms",
}
USAGE = "\n".join(
    [
        "usage: fluidmodel COMMAND [key=value ...] [--multirun]\n",
        *(f"  {name:18}{job}" for name, job in COMMANDS.items()),
        "\n`fluidmodel COMMAND --help` lists a command's keys.",
    ]
)


def main(command: str | None = None) -> None:
    """Run `command`, or the one that the first argument names. Bad input ends in one message and exit status 1."""
    arguments = [command, *sys.argv[1:]] if command else sys.argv[1:]
    if not arguments or arguments[0] in ("-h", "--help"):
        print(USAGE)
        return
    if arguments[0] not in COMMANDS:
        sys.exit(f"Error: there is no command {arguments[0]!r}. The commands are {', '.join(COMMANDS)}.")
    from fluidmodel.commands.launch import launch

    # As for Ctrl-C, so that scratch files are removed.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        refusals = launch(arguments[0], arguments[1:])
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        sys.exit(130)
    finally:
        signal.signal(signal.SIGTERM, previous)
    if refusals:
        sys.exit("\n".join(f"Error: {refusal}" for refusal in refusals))
