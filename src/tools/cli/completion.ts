// Each shell's script hands the words of a command line back to this file, which looks them up in the tree of commands.
// The reply is a line for each candidate, with a tab before its description. With no candidates, a script offers files.

import type { Command, Option } from 'commander';
import { write } from './output.ts';

const SCRIPTS = {
  bash: `_klamm() {
  local word
  COMPREPLY=()
  while IFS=$'\\t' read -r word _; do COMPREPLY+=("$word"); done \\
    < <(klamm completion bash -- "\${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null)
}
complete -o default -F _klamm klamm
`,
  zsh: `#compdef klamm
_klamm() {
  local -a candidates=(\${(f)"$(klamm completion zsh -- "\${(@)words[2,CURRENT]}" 2>/dev/null)"})
  candidates=("\${(@)candidates/$'\\t'/:}")
  if (( $#candidates )); then _describe klamm candidates; else _files; fi
}
# This runs as the function itself if it was saved as _klamm in a directory of $fpath.
if [[ $funcstack[1] == _klamm ]]; then
  _klamm
else
  (( $+functions[compdef] )) || { autoload -Uz compinit && compinit }
  compdef _klamm klamm
fi
`,
  fish: `function __klamm_candidates
    set -l current (commandline -ct)
    set -l candidates (klamm completion fish -- (commandline -opc)[2..] "$current" 2>/dev/null)
    if set -q candidates[1]
        printf '%s\\n' $candidates
    else
        __fish_complete_path "$current"
    end
end
complete -c klamm -f -a '(__klamm_candidates)'
`,
};

type Candidate = readonly [word: string, description: string];

/** A subcommand also takes its parent's flags. The program's own are only for the first word. */
function optionsOf(command: Command): Option[] {
  const inherited = command.parent?.parent ? command.parent.options.filter(({ hidden }) => !hidden) : [];
  return [...command.createHelp().visibleOptions(command), ...inherited];
}

const choices = (words: readonly string[] = []): Candidate[] => words.map((word) => [word, '']);

function candidatesAfter(program: Command, words: readonly string[], isFlag: boolean): Candidate[] {
  let command = program;
  let awaiting: Option | undefined;
  let argumentCount = 0;
  for (const word of words) {
    const subcommand = command.commands.find((each) => each.name() === word);
    if (awaiting) awaiting = undefined;
    else if (word.startsWith('-'))
      awaiting = optionsOf(command).find(({ long, required }) => required && long === word);
    else if (subcommand) [command, argumentCount] = [subcommand, 0];
    else argumentCount++;
  }
  if (awaiting) return choices(awaiting.argChoices);
  if (isFlag)
    return optionsOf(command).flatMap(({ long, description }) => (long ? [[long, description] as const] : []));
  const subcommands = command.createHelp().visibleCommands(command);
  if (subcommands.length > 0) return subcommands.map((each) => [each.name(), each.description()]);
  const argument = command.registeredArguments[argumentCount];
  return argument ? choices(argument.argChoices) : candidatesAfter(program, words, true);
}

export function completion(program: Command, shell: keyof typeof SCRIPTS, typed: readonly string[]): Promise<void> {
  if (typed.length === 0) return write(SCRIPTS[shell]);
  // Bash makes three words of --flag=value. The other shells replace that whole word, so its start is put back.
  const [, flag = '', start = ''] = /^(?:(--[^=]+)=|=$)?(.*)$/s.exec(typed.at(-1) ?? '') ?? [];
  const before = [...typed.slice(0, -1).filter((word) => word !== '='), ...(flag ? [flag] : [])];
  const found = candidatesAfter(program, before, start.startsWith('-')).filter(([word]) => word.startsWith(start));
  return write(found.map(([word, description]) => `${flag && `${flag}=`}${word}\t${description}\n`).join(''));
}
