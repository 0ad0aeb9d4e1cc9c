from .api import (
    acompare as acompare,
    adry_run as adry_run,
    adry_run_compare as adry_run_compare,
    aoptimize as aoptimize,
    compare as compare,
    dry_run as dry_run,
    dry_run_compare as dry_run_compare,
    optimize as optimize,
    read_options as read_options,
    stream as stream,
)
from .backend import Backend as Backend, Limits as Limits, Names as Names, Request as Request
from .core.context import Context as Context
from .data.augment import Augment as Augment
from .errors import VipcopError as VipcopError, VipcopWarning as VipcopWarning
from .estimators import ContextClassifier as ContextClassifier, ContextRegressor as ContextRegressor
from .result import Result as Result, load as load
from .runs.pickling import load_old_pickle as load_old_pickle
from .scoring.budget import Budget as Budget
from .scoring.connection import connect as connect
from .scoring.progress import Progress as Progress
from .scoring.scorer import Score as Score, Scorer as Scorer
from .search.plan import Cost as Cost, Plan as Plan
from .search.state import Search as Search
from .search.strategy import Strategy as Strategy
from .search.vip.optimizer import VipOptimizer as VipOptimizer
from .strategies.baselines.ensemble import Ensemble as Ensemble
from .strategies.baselines.full import Full as Full
from .strategies.baselines.kmeans import Kmeans as Kmeans
from .strategies.guided.routed import Routed as Routed
from .strategies.guided.search import Guided as Guided
from .strategies.guided.sizing import AutoRows as AutoRows
from .strategies.vipcop.strategy import Vipcop as Vipcop
from .workflows.live import LivePredictor as LivePredictor, QueueFull as QueueFull
from .workflows.quotes import Price as Price
