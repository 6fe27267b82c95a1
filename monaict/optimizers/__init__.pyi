from .soap import Soap as Soap
