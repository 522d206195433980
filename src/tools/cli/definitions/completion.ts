import { Argument, type Command } from 'commander';

const NOTES = `
The script completes commands, flags, the choices of a flag, and files. It asks the installed klamm each time, so it
stays right after an upgrade, and it never connects to a broker.

Examples:
  echo 'source <(klamm completion bash)' >> ~/.bashrc
  echo 'source <(klamm completion zsh)' >> ~/.zshrc
  klamm completion fish > ~/.config/fish/completions/klamm.fish`;

export function defineCompletion(program: Command): void {
  program
    .command('completion')
    .description("print a script for a shell's completion")
    .addArgument(new Argument('<shell>', 'the shell').choices(['bash', 'zsh', 'fish']))
    .argument('[words...]', "for the script's own use: a command line, whose last word is to be completed")
    .addHelpText('after', NOTES)
    .action(async (shell, words) => (await import('../completion.ts')).completion(program, shell, words));
}
