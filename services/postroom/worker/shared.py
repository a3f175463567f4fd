"""What all the mailboxes of one worker have in common."""

from postroom.mail.converter import Converter
from postroom.runtime import stores
from postroom.runtime.blobs import Blobs
from postroom.runtime.bus import Bus
from postroom.runtime.events import Events
from postroom.runtime.lease import LeaseKeeper
from postroom.runtime.registry import Registry
from postroom.runtime.shares import Shares
from postroom.runtime.table import Table
from postroom.worker.imap.login import Dialler
from postroom.worker.memory import MailMemory
from postroom.worker.reader import Reader
from postroom.worker.settings import WorkerSettings
from postroom.worker.watching.cursor import Position


class Shared:
    def __init__(
        self, bus: Bus, settings: WorkerSettings, registry: Registry, converter: Converter, memory: MailMemory
    ) -> None:
        self.bus = bus
        self.service = bus.service
        self.settings = settings
        self.registry = registry
        self.converter = converter
        self.leases = LeaseKeeper(bus, settings)
        self.dialler = Dialler(settings)
        self.reader = Reader(bus, converter, memory, settings.mail_bytes)
        self.cursors = Table(bus, stores.CURSORS, Position)
        self.bodies = Blobs(bus, stores.BODIES)
        self.memory = memory
        self.events = Events(bus, Shares(bus, registry))
