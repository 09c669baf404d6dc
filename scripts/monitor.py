from fluidmodel.commands.cli import main

main("monitor")
