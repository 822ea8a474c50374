"""Check a handler's templates against its parameters, and keep the defaults that they are filled from."""

from inspect import Parameter

from tickwatch.errors import ConfigurationError, InvalidArgumentError, did_you_mean
from tickwatch.jobs.codec import Codec, to_json
from tickwatch.models import Options
from tickwatch.repository.records import NewJob
from tickwatch.scheduling.rules import templates_of, with_texts


def template_defaults(task: str, options: Options, codec: Codec) -> str | None:
    """Return the JSON of those defaults. It is stored with the task, for programs that lack the handler."""
    takes_any = any(each.kind is Parameter.VAR_KEYWORD for each in codec.signature.parameters)
    defaults: dict[str, object] = {}
    for option, template in templates_of(options):
        for name in sorted(template.parameters):
            if (parameter := codec.named.get(name)) is None:
                if not takes_any:
                    hint = did_you_mean(name, codec.named)
                    raise ConfigurationError(f"Task {task!r}: {option} names {name!r}, which is no parameter.{hint}")
            elif parameter.kind is Parameter.VAR_POSITIONAL:
                defaults[name] = []
            elif parameter.default is not Parameter.empty:
                defaults[name] = parameter.default
    try:
        text = to_json(defaults, "A default that a template names") if defaults else None
        if options.cron or options.every:
            # A tick has no arguments, and nobody to whom it could be refused.
            with_texts(NewJob(task=task, handler=task, queue=options.queue), options, text)
    except InvalidArgumentError as error:
        raise ConfigurationError(f"Task {task!r}: {error}") from None
    return text
